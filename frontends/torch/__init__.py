"""Reads a PyTorch module of snnTorch, Norse, sinabs, SpikingJelly or Rockpool. Only this package imports PyTorch.

The module's own `forward` runs on a sample, so it may be written in any way. `calling.py` finds out how it wants to be
called. `provenance.py` follows where each number of each tensor came from. `tracer.py` watches PyTorch's functions,
which `operations.py` knows. `module_tracer.py` watches the frameworks' neurons, which `neurons.py` knows. `graph.py`
turns the result into a graph like that of a NIR file, from which the NIR reader builds the network.
"""
