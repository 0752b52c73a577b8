"""Runs either loss's kernel, and checks it against its reference."""

import torch

from yolort.ops import AlignedLossConfig, reference
from yolort.ops.losses import run_kernel


def _name_and_params(config):
    if isinstance(config, AlignedLossConfig):
        return "aligned_loss", config.packed()
    return "region_loss", config.packed(0)


def kernel(target, heads, truths, spec, config):
    name, params = _name_and_params(config)
    heads, truths = [head.to(target.torch_device) for head in heads], truths.to(target.torch_device)
    scale = torch.linspace(1, 2, len(truths), device=target.torch_device)
    tree = target.upload(spec.tree.table) if spec.tree else None
    terms, counts, gradients = run_kernel(target, heads, truths, tree, params, spec.head_fields(), scale, name)
    return terms.cpu(), counts.cpu(), [gradient.cpu() for gradient in gradients]


def check(target, heads, truths, spec, config):
    """Against float64 autograd of the reference. Returns the counts of moved, lost and invalid truths."""
    exact = [head.double().requires_grad_() for head in heads]
    expected = getattr(reference, _name_and_params(config)[0])(exact, truths, spec, config)
    (expected.per_image * torch.linspace(1, 2, len(truths))).sum().backward()
    terms, counts, gradients = kernel(target, heads, truths, spec, config)
    assert torch.equal(counts, torch.stack(expected[3:], 1))
    torch.testing.assert_close(terms.double(), expected.terms, rtol=1e-4, atol=1e-5)
    for gradient, head in zip(gradients, exact, strict=True):
        torch.testing.assert_close(gradient.double(), head.grad, rtol=2e-3, atol=2e-5)
    return counts.sum(0).tolist()
