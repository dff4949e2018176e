"""Recurrent layers and their cells."""

from nnframe.nn.modules.rnn.cells import GRUCell, LSTMCell, RNNCell, RNNCellBase
from nnframe.nn.modules.rnn.layers import GRU, LSTM, RNN, RNNBase

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]
