import torch.nn.functional as F


def linear(x, weight, bias=None):
    return F.linear(x, weight, bias)


def linear_cross_entropy(hidden, weight, bias, targets):
    return F.cross_entropy(F.linear(hidden, weight, bias), targets, reduction="none")
