"""The network on yolort's own CPU kernels, in csrc/network."""
