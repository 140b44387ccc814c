"""Published samplers, written on the primitives and as programs."""
