"""SOAP against Adam, on least squares whose inputs are far from independent."""

import pytest
import torch

from glat_fast.training import soap


def descend(loss_of, weight, turned=None, steps=150):
    adam = torch.optim.AdamW([turned.change if turned else weight], weight_decay=0, fused=True)
    for step in range(steps):
        leaf = weight.clone().requires_grad_()
        (weight.grad,) = torch.autograd.grad(loss_of(leaf), leaf)
        adam.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        if turned:
            turned.prepare(weight.grad, adam.state.get(turned.change, {}), lambda basis: basis)
        adam.step()
        if turned:
            turned.apply()
    return loss_of(weight)


@pytest.mark.parametrize(("dtype", "decades"), [(torch.float32, 2.5), (torch.bfloat16, 1.5)])
def test_it_learns_the_weak_directions_that_adam_misses(dtype, decades):
    """The 8 bits of bf16 resolve a covariance over fewer decades."""
    torch.manual_seed(0)
    mixing = torch.logspace(0, -decades, 16)[:, None] * torch.linalg.qr(torch.randn(16, 16)).Q
    inputs, goal = torch.randn(256, 16) @ mixing, torch.randn(8, 16)
    errors = []
    for turns in (False, True):
        weight = torch.zeros(8, 16)
        turned = soap.Turned(weight, dtype) if turns else None
        descend(lambda w: (inputs @ (w - goal).T).square().mean(), weight, turned)
        errors.append((weight - goal).norm())
    assert errors[1] < 0.5 * errors[0]


def test_each_blocks_axes_become_the_singular_vectors_of_a_steady_gradient(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(soap, "BLOCK", 4)
    monkeypatch.setattr(soap, "REFRESH_STEPS", 1)
    grad = torch.randn(6, 7)
    turned = soap.Turned(torch.zeros(6, 7), torch.float32)
    for _ in range(60):
        turned.prepare(grad, {}, lambda basis: basis)
    for rows in (slice(4), slice(4, 6)):
        for columns in (slice(4), slice(4, 7)):
            found = turned.change.grad[rows, columns].abs()
            wanted = torch.zeros_like(found)
            wanted.diagonal().copy_(torch.linalg.svdvals(grad[rows, columns].double()))
            torch.testing.assert_close(found, wanted, rtol=0, atol=1e-3)
