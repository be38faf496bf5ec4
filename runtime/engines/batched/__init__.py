"""The native engine's way through a trained network: a layer at a time, for many trials and steps at once.

It takes the networks that `layers.py` recognises, and gives the same bits as a session would. It is quicker because a
layer's weights are read once for a whole batch, its sums never leave the cache, and its spikes are kept as bits.
"""
