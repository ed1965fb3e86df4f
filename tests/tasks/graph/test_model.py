"""Scores and losses against a plain reading of the formulas, one edge and one node at a time."""

from itertools import product

import pytest
import torch
from torch.nn.functional import cosine_similarity, softplus

from rec_pipeline.config.graph import KGESettings
from rec_pipeline.tables.base import Lookup
from rec_pipeline.tasks.graph.model import Edges, GraphModel, Queries
from rec_pipeline.tasks.graph.spec import GraphSpec

OPERATORS = ["identity", "translation", "diagonal", "complex", "matrix"]
RELATIONS, ENDS = torch.tensor([0, 1, 1]), torch.tensor([[0, 1], [2, 3], [4, 2]])


def operate(kind, weights, vector):
    if kind == "complex":
        turned = torch.complex(*vector.chunk(2)) * torch.complex(*weights.chunk(2))
        return torch.cat([turned.real, turned.imag])
    others = {
        "identity": lambda _, own: own,
        "translation": torch.add,
        "diagonal": torch.mul,
        "matrix": torch.mv,
    }
    return others[kind](weights, vector)


def score(model, nodes, relation, source, destination):
    own = model.settings
    ends = [
        operate(kind, None if weights is None else weights[relation], nodes[node])
        for kind, weights, node in (
            (own.operator, model.source, source),
            (own.destination_operator, model.destination, destination),
        )
    ]
    similarities = {
        "dot": torch.dot,
        "cosine": lambda one, other: cosine_similarity(one, other, 0),
        "distance": lambda one, other: -torch.dist(one, other),
    }
    return own.scale * similarities[own.similarity](*ends) + own.margin


def scores_for(model, nodes, relation, ends, side):
    if side == 0 and not model.settings.reciprocal:
        return torch.stack([score(model, nodes, relation, node, ends[1]) for node in range(6)])
    return torch.stack([score(model, nodes, relation + 2 * (1 - side), ends[1 - side], n) for n in range(6)])


def build(**settings):
    torch.manual_seed(0)
    relations = [("node", name, "node") for name in "ab"]
    model = GraphModel(GraphSpec(model=KGESettings(width=8, **settings), relations=relations))
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.5)
    return model, torch.randn(6, 8, requires_grad=True)


def loss_of(model, nodes):
    distinct = RELATIONS.unique(return_inverse=True)
    asked = [
        Queries(side, torch.arange(3), torch.arange(6), ENDS[:, side], None, *distinct, 0.0)
        for side in (0, 1)
    ]
    return model(Edges(RELATIONS, ENDS, asked), Lookup({}, {"node": nodes}, {}))[0]


@pytest.mark.parametrize("loss", ["softmax", "bce", "bpr"])
@pytest.mark.parametrize("similarity", ["dot", "cosine", "distance"])
def test_losses_gradients_and_orders(similarity, loss):
    for number, (operator, reciprocal) in enumerate(product(OPERATORS, [False, True])):
        other = OPERATORS[(number + 1) % 5]
        operators = {"operator": operator, "destination_operator": other, "reciprocal": reciprocal}
        model, nodes = build(**operators, similarity=similarity, loss=loss, scale=1.5, margin=0.5, n3=0)
        expected = 0
        for (relation, ends), side in product(zip(RELATIONS.tolist(), ENDS.tolist(), strict=True), (0, 1)):
            scores = scores_for(model, nodes, relation, ends, side)
            own, rivals = scores[ends[side]], scores[torch.arange(6) != ends[side]]
            expected += {
                "softmax": scores.logsumexp(0) - own,
                "bce": softplus(-own) + softplus(rivals).mean(),
                "bpr": softplus(rivals - own).mean(),
            }[loss] / 2
            query = model.as_queries(side, torch.tensor([relation]), nodes[[ends[1 - side]]])
            assert (model.as_candidates(side, relation, nodes) @ query[0]).argsort().equal(scores.argsort())
        found, leaves = loss_of(model, nodes), [nodes, *model.parameters()]
        torch.testing.assert_close(found, expected, atol=5e-3, rtol=1e-4)
        gradients = [torch.autograd.grad(own, leaves, materialize_grads=True) for own in (found, expected)]
        torch.testing.assert_close(*gradients, atol=5e-3, rtol=1e-3)


def test_n3_takes_the_moduli_of_complex_components():
    (model, nodes), (plain, _) = (build(n3=weight, reciprocal=False) for weight in (0.1, 0))
    used = torch.cat([nodes[ENDS.flatten()], model.source[RELATIONS]])
    expected = 0.1 * torch.complex(*used.chunk(2, 1)).abs().pow(3).sum()
    torch.testing.assert_close(loss_of(model, nodes) - loss_of(plain, nodes), expected)
