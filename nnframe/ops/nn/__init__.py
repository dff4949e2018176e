"""The fused primitives under the layers."""
