"""Why a call ran eagerly, each with its remedy, as the report shows it."""

NO_GPU = "there is no CUDA device; nothing to do, the step runs as it is"
NO_WORK = "the step does no work on a GPU; move the model and its data there"
ENCLOSED = (
    "the call is inside a capture, a trace, a transform or a dispatch mode; "
    "make replay the outermost wrapper"
)
BUSY = "another thread is warming a step up; nothing to do, later calls are replayed"
OTHER_DRAWS = (
    "another thread is drawing random numbers on the GPU, which a capture would break; "
    "use Python 3.12 or PyTorch 2.13"
)
PROFILED = "a Python profiler is running; start it after the warm-up"
SEVERAL_DEVICES = "the step uses several GPUs; replay one step for each"

HOST_READ = (
    "a host read ({what}) at {where}; return the number as it is read, or the tensor, "
    "and pass sizes as numbers"
)
DYNAMIC_SHAPE = (
    "a host read for the shape of {what} at {where}; work it out before the step, "
    "and pass the same mask each time"
)
HOST_TENSOR = "a CPU tensor in {what} at {where}; put it on the GPU before the step"
FOREIGN_KERNEL = (
    "a tensor is handed to another library at {where}, whose kernels may escape a capture; "
    "call patch() for DGL, or move the call out of the step"
)
HOST_EFFECT = "a replay would skip {what} at {where}; move it out of the step"
OTHER_STREAM = "{what} at {where} runs on another stream; keep the step on the current one"
COLLECTIVE = "{what} at {where} talks to other processes; move it out of the step"
GENERATOR = "{what} at {where} draws from a generator of its own; use the default one"
NUMPY_RANDOM = "the step draws from NumPy's generator; draw with PyTorch, or pass the values"

NOT_CAPTURABLE = (
    "{name} is not capturable, and has hooks or is not the last to use the weights and its "
    "settings; create it with capturable=True"
)
OPAQUE = "{name} advances where it cannot be watched; pass what it yields as an argument"
HIDDEN_STATE = "{name} has state that cannot be compared; read it outside the step, and pass values"
LARGE_ARRAY = (
    "{name} brings the arrays that the step can read to more than is worth comparing; "
    "pass the values that it needs, or make it a tensor on the GPU"
)
UNKNOWN_CALL = (
    "{what} at {where} may read or change what cannot be compared, or launch kernels unseen; "
    "call it outside the step, and pass its result"
)
TOO_MUCH_STATE = "the step can reach too many Python objects to watch; pass what it needs"

SIDE_EFFECT = "the step changes {name}, which a replay would not do; move that out of the step"
CHANGES_ARGUMENTS = "the step rearranges its arguments; return the new values instead"
CHANGES_MODES = "the step leaves a PyTorch mode switched; use a with block"
CHANGING_STATE = (
    "{name} keeps changing; make it a tensor on the GPU and edit that in place, "
    "or keep it out of the step"
)
CHANGING_ARGUMENTS = (
    "the arguments keep changing in shape, value or identity; "
    "pass tensors, PyG's data objects or DGL's graphs, and numbers as tensors"
)
PLAIN_SIZE = (
    "the sizes keep changing, and one is needed as a plain number at {where}; "
    "give it only to PyTorch, as x.size(0) and not len(x)"
)
INSIDE_PYTORCH = (
    "the sizes keep changing, and PyTorch calls back to {where}, which could read them unseen; "
    "do without that hook, checkpoint or autograd function"
)
SCRIPTED = (
    "the sizes keep changing, and TorchScript could read them unseen; call the plain function"
)
PADDED_EDIT = "the sizes keep changing, and the step edits an argument; edit a clone"
SLOWER = "on padded rows the step took longer than it does eagerly; nothing to do"
CIRCULAR = "an argument or a result contains itself; pass or return its tensors"
UNSTEADY = "the step does something else on each call; pass what varies as a tensor"
UNPAID = (
    "this call has not come back often enough to repay a capture; "
    "train for longer, or use fewer shapes and settings"
)


OLD_GRADIENTS = (
    "the step uses a .grad that is a new tensor on each call; clear the gradients inside the "
    "step, or with zero_grad(set_to_none=False)"
)
LIVE_RESULT = "a result awaits backward(); call it inside the step, or use torch.no_grad()"
LIVE_GRAPH = (
    "an autograd graph from outside the step still holds its parameters; "
    "delete or detach the tensors that were computed from them"
)
NEW_LEAF = "a new argument requires grad; pass the same tensor, or detach it"
ODD_RESULT = "the step returns a {name}; return plain tensors"
ODD_VIEW = "a result is a view that cannot be made again; return a clone of it"
ATTRIBUTES = "a new tensor carries attributes into or out of the step; pass them beside it"
OVERLAP = "an argument shares memory with another tensor and the step edits one; pass a copy"
BAD_ID = "an index argument holds an id that is out of range; correct it"
BAD_GRAPH = "a layer refuses the graph that it is given; correct it"
OTHER_LARGEST = "the step reads the largest of some ids, which has changed; pass that size"
FAILED = "the capture failed ({error}); move that part out of the step"
