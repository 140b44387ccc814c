"""What the report shows in a terminal and in a notebook."""

import re
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

import adaptive_gnn as ag
from adaptive_gnn import reporting
from tests.support.counting import ROW, Counter, Stack, line_of

SMALL = {"row": ("SAGEConv", "small input"), "table": reporting.fallback_calls}
BUILT = {"row": ("Mine", "messages are built for sort"), "table": reporting.fallback_calls}


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def cells(report):
    return [re.split(r"  +", line) for line in str(report).splitlines()]


def test_the_table_and_its_advice(monkeypatch, request):
    monkeypatch.chdir(request.config.rootpath)
    model = Stack(1)
    model.layers.extend([Counter(**SMALL), Counter(**SMALL), Counter(**BUILT)])
    model()
    line = f"tests/support/counting.py:{line_of(Counter.forward, '+= 1')}"
    assert cells(ag.report())[:7] == [
        ["adaptive-gnn: 1 calls accelerated, 3 fell back (1 with a remedy)"],
        [""],
        ["Module", "Line", "Accelerated", "What", "Fell back", "Why"],
        ["layers.0 (Counter)", line, "1", "aggregation"],
        ["layers.1 (Counter)", line, "1", "[2] small input"],
        ["layers.2 (Counter)", line, "1", "[2] small input"],
        ["layers.3 (Counter)", line, "1", "[1] messages are built for sort"],
    ]
    text = str(ag.report())
    assert "[2] small input (2 calls)\n    Nothing to do: stock code is faster" in text
    assert "~" not in text and repr(ag.report()) == text


def test_formulas_and_schedules_come_on_request():
    Stack(1, row=("sum u -> v", "row 8x2", "measured"))()
    assert "sum u -> v" not in str(ag.report())
    assert ["sum u -> v", "row 8x2", "measured", "1"] in [
        row[2:] for row in cells(ag.report(details=True))
    ]
    for details in (False, True):
        tags = dict(Markup(ag.report(details=details)._repr_html_()).tags)
        assert ("open" in tags["details"]) == details
    with pytest.raises(TypeError, match="details must be True or False"):
        ag.report(details="yes")


def test_an_estimate_is_never_shown_as_exact():
    model = Stack(3)
    for _ in range(1234):
        model()
    report = ag.report(details=True)
    assert "3702 calls accelerated" in str(report) and "~ is an estimate" in str(report)
    rows = [row for row in cells(report) if row[0].startswith("layers.")]
    numbers = [cell for row in rows for cell in row if cell.lstrip("~").isdigit()]
    assert len(numbers) == 6 and all(re.fullmatch(r"~1[123]00", n) for n in numbers)


def test_a_deep_model_stays_short():
    model = Stack(64)
    model.layers.append(Counter(**BUILT))
    model()
    names = [row[0] for row in cells(ag.report()) if row[0].startswith("layers.")]
    assert names == ["layers.* (64 x Counter)", "layers.64 (Counter)"]
    assert "layers.63 (Counter)" in str(ag.report(details=True))


def test_a_long_table_keeps_what_has_a_remedy():
    for i in range(40):
        type(f"Layer{i:02}", (Counter,), {})(**BUILT if i == 39 else SMALL)()
    text = str(ag.report())
    assert "Layer39" in text and "Layer38" not in text and "10 more rows" in text


def test_several_models_are_told_apart():
    Stack(1)()
    type("Critic", (Stack,), {})(1)()
    assert "Critic: layers.0 (Counter)" in str(ag.report())


def test_an_empty_report_says_what_to_do():
    assert "Call patch() first" in str(ag.report())
    assert "Call patch() first" in ag.report()._repr_html_()


def test_names_stay_text(monkeypatch):
    name = "<img src=x onerror=alert(1)>&amp; $a$ \"'"
    monkeypatch.setattr(reporting, "skipped_seams", {name: {name: name}})
    model = Stack(0)
    model.layers.add_module(f"{name}\x1b[2J\n", type(name, (Counter,), {})(row=(name, name)))
    model()
    exec(compile("table[name, name] += 1", name, "exec"), {"name": name, **SMALL})
    reporting.step_calls[name, "eager"] += 1
    markup = Markup(ag.report()._repr_html_())
    assert "img" not in dict(markup.tags)
    assert not any("alert" in str(attributes) for _, attributes in markup.tags)
    assert f"layers.{name}\\x1b[2J\\n ({name})" in markup.texts and f"{name}:1" in markup.texts
    assert "mathjax_ignore" in markup.tags[0][1]["class"]
    assert "\x1b" not in str(ag.report(details=True))


def test_a_notebooks_cell_goes_by_its_number(monkeypatch):
    names = SimpleNamespace(format_code_name={"/tmp/ipykernel_1/2.py": ("Cell", "In[3]")}.get)
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(compile=names))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    for file in ("/tmp/ipykernel_1/2.py", "/some/where/else.py"):
        code = compile("table[row] += 1", file, "exec")
        exec(code, {"table": reporting.operator_calls, "row": ROW})
    assert "In[3]:1" in str(ag.report()) and ".../where/else.py:1" in str(ag.report())


def test_a_cell_that_ends_in_patch_shows_nothing(capsys):
    assert ag.patch()._ipython_display_() is None
    assert capsys.readouterr() == ("", "")
