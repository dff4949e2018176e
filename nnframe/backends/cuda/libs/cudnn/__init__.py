"""The binding of cuDNN: its graph API for convolution and attention, and its RNN API."""
