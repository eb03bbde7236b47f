"""SOAP against Adam, on least squares whose inputs are far from independent."""

from functools import partial

import pytest
import torch

from glat_fast.training import soap


def descend(loss_of, weight, optimizer, steps=150):
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(weight).backward()
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimizer.step()


@pytest.mark.parametrize(("dtype", "decades"), [(torch.float32, 2.5), (torch.bfloat16, 1.5)])
def test_it_learns_the_weak_directions_that_adam_misses(dtype, decades):
    """The 8 bits of bf16 resolve a covariance over fewer decades."""
    torch.manual_seed(0)
    mixing = torch.logspace(0, -decades, 16)[:, None] * torch.linalg.qr(torch.randn(16, 16)).Q
    inputs, goal = torch.randn(256, 16) @ mixing, torch.randn(8, 16)
    errors = []
    for kind in (torch.optim.Adam, partial(soap.SOAP, dtype=dtype)):
        weight = torch.zeros(8, 16, requires_grad=True)
        descend(lambda w: (inputs @ (w - goal).T).square().mean(), weight, kind([weight]))
        errors.append((weight - goal).norm())
    assert errors[1] < 0.5 * errors[0]


def test_each_blocks_axes_become_the_singular_vectors_of_a_steady_gradient(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(soap, "BLOCK", 4)
    monkeypatch.setattr(soap, "REFRESH_STEPS", 1)
    grad = torch.randn(6, 7)
    weight = torch.zeros(6, 7)
    weight.grad, optimizer = grad, soap.SOAP([weight], betas=(0.0, 0.9))
    for _ in range(60):
        optimizer.step()
    for rows in (slice(4), slice(4, 6)):
        for columns in (slice(4), slice(4, 7)):
            found = optimizer.state[weight]["exp_avg"][rows, columns].abs()
            wanted = torch.zeros_like(found)
            wanted.diagonal().copy_(torch.linalg.svdvals(grad[rows, columns].double()))
            torch.testing.assert_close(found, wanted, rtol=0, atol=1e-3)
