"""Trains a two-layer graph attention network with PyG's softmax and with onepass's.

    python examples/graph_attention.py --root data    # Cora; PyG downloads it if it is not there
    python examples/graph_attention.py --skewed 20000000 --epochs 20

The second trains on a random graph with that many edges and heavy-tailed degrees.
"""

import argparse
import contextlib
import statistics
import time

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GATConv
from torch_geometric.transforms import NormalizeFeatures

import onepass.torch

DROPOUT = 0.6
SOFTMAXES = {"PyG": contextlib.nullcontext, "onepass": onepass.torch.patch_pyg}
# The losses, the test accuracy at the best validation loss, and the seconds of a step.
Run = tuple[list[float], float, float]


class Network(torch.nn.Module):
    """That of Veličković et al., "Graph Attention Networks", 2018."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = GATConv(features, 8, heads=8, dropout=DROPOUT)
        self.second = GATConv(64, classes, dropout=DROPOUT)

    def forward(self, graph: Data) -> torch.Tensor:
        x = F.dropout(graph.x, DROPOUT, self.training)
        x = F.dropout(F.elu(self.first(x, graph.edge_index)), DROPOUT, self.training)
        return self.second(x, graph.edge_index)


def skewed_graph(edges: int) -> Data:
    """The degrees have a Pareto tail of index 1.2, and the labels follow from the features."""
    torch.manual_seed(0)
    nodes = edges // 10
    degrees = (2 * (1 - torch.rand(nodes, dtype=torch.float64)) ** (-1 / 1.2)).cumsum(0)
    targets = torch.searchsorted(degrees, degrees[-1] * torch.rand(edges, dtype=torch.float64))
    x, part = torch.randn(nodes, 32), torch.arange(nodes) % 3
    return Data(
        x,
        torch.stack([torch.randint(nodes, (edges,)), targets]),
        y=x[:, :4].argmax(1),
        train_mask=part == 0,
        val_mask=part == 1,
        test_mask=part == 2,
    )


def train(graph: Data, epochs: int, seed: int) -> Run:
    torch.manual_seed(seed)
    network = Network(graph.num_features, int(graph.y.max()) + 1).to(graph.x.device)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.005, weight_decay=5e-4)
    losses, seconds, checks = [], [], []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.cross_entropy(network.train()(graph)[graph.train_mask], graph.y[graph.train_mask])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
        with torch.no_grad():
            scores = network.eval()(graph)
        right = (scores.argmax(1) == graph.y)[graph.test_mask]
        validation = F.cross_entropy(scores[graph.val_mask], graph.y[graph.val_mask])
        checks.append((validation.item(), right.float().mean().item()))
    return losses, min(checks)[1], statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--root", default="data", help="the folder that holds the folder Cora")
    parser.add_argument("--skewed", type=int, metavar="EDGES", help="a random graph, not Cora")
    parser.add_argument("--epochs", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=1, help="runs to average over")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if options.skewed:
        graph = skewed_graph(options.skewed)
    else:
        graph = Planetoid(options.root, "Cora", transform=NormalizeFeatures())[0]
    graph = graph.to(options.device)
    print(f"{graph.num_nodes} nodes and {graph.num_edges} edges on {options.device}")

    runs: dict[str, list[Run]] = {name: [] for name in SOFTMAXES}
    # By turns, so that both meet the same load on the machine.
    for seed in range(options.seeds):
        for name, softmax in SOFTMAXES.items():
            with softmax():
                runs[name].append(train(graph, options.epochs, seed))
    curves = []
    for name, own in runs.items():
        losses, accuracies, seconds = zip(*own, strict=True)
        curves.append(torch.tensor(losses[0]))
        print(
            f"{name:8} test accuracy {statistics.mean(accuracies):.1%}, "
            f"last loss {losses[0][-1]:.4f}, {statistics.median(seconds) * 1e3:.2f} ms a step"
        )
    # Later, differences of rounding have had time to grow.
    gap = (curves[0] - curves[1])[:20].abs().max()
    print(f"over the first 20 steps, the losses {'agree' if gap < 1e-3 else 'differ'}: {gap:.0e}")


if __name__ == "__main__":
    main()
