"""A cache keyed by a sequence of tokens, which needs no key object and seldom a hash."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any


class TrieNode:
    def __init__(self, trie: Trie, token: Hashable, depth: int) -> None:
        self.value: Any = None
        self.trie, self.token, self.depth = trie, token, depth
        self.children: dict[Hashable, TrieNode] | None = None  # once there are several
        self.last_child: TrieNode | None = None  # the one that was asked for last

    def child(self, token: Hashable) -> TrieNode:
        """Return the node after this token, which is made if need be."""
        last = self.last_child
        if last is not None and last.token is token:
            return last
        if last is not None and self.children is None:
            self.children = {last.token: last}
        node = None if self.children is None else self.children.get(token)
        if node is None:
            node = TrieNode(self.trie, token, self.depth + 1)
            self.trie.size += 1
            if self.children is not None:
                self.children[token] = node
        node.token, self.last_child = token, node
        return node


class Trie:
    """A trie that empties itself when it has more than `capacity` nodes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.clear()

    def clear(self) -> None:
        self.size, self.top = 0, TrieNode(self, None, 0)

    def root(self) -> TrieNode:
        if self.size > self.capacity:
            self.clear()
        return self.top
