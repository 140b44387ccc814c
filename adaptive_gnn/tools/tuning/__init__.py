"""Times schedules on a GPU and trains models on the timings. No operator call imports this."""
