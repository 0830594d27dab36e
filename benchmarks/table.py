"""The table and the chart of docs/performance.md. It takes about 30 minutes on two cores.

    python benchmarks/table.py FOLDER

Each run of `lionet bench` leaves its JSON in FOLDER, and one that is there already is not repeated.
"""

import json
import subprocess
import sys
from pathlib import Path

from matplotlib import pyplot

CHART = Path(__file__).parents[1] / "docs" / "speed.svg"
RUNS = {
    "mlp": "mlp --seconds 30 --vs torch",
    "cnn": "cnn --vs torch",
    "resnet18-cifar": "resnet18-cifar --vs torch",
    "resnet18-cifar, eager": "resnet18-cifar --no-graph --vs torch",
    "alexnet": "alexnet --vs torch",
    "mobilenet": "mobilenet --vs torch",
    "resnet50": "resnet50 --vs torch",
    "densenet121": "densenet121 --vs torch",
    "vgg16": "vgg16 --vs torch",
    "lstm": "lstm --seconds 20 --vs torch",
    "transformer": "transformer --seconds 20 --vs torch",
    "long": "long --seconds 40 --vs torch",
    "encoder": "encoder --seconds 20 --vs torch",
    "mlp, bfloat16": "mlp --precision bfloat16 --vs torch",
    "resnet18-cifar, bfloat16": "resnet18-cifar --precision bfloat16 --vs torch",
    "mobilenet, bfloat16": "mobilenet --precision bfloat16 --vs torch",
    "resnet50, bfloat16": "resnet50 --precision bfloat16 --vs torch",
    "transformer, bfloat16": "transformer --precision bfloat16 --vs torch",
    "encoder, bfloat16": "encoder --precision bfloat16 --seconds 20 --vs torch",
    "resnet50-infer": "resnet50-infer --vs onnxruntime",
    "resnet18-infer": "resnet18-infer --vs onnxruntime",
}


def measured(folder, arguments):
    path = folder / f"{'_'.join(arguments.split())}.json"
    if not path.exists():
        command = [sys.executable, "-m", "lionet", "bench", *arguments.split(), "--threads", "2", "--json"]
        path.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return json.loads(path.read_text())["results"][0]


def row(name, result):
    peer, speedup = result["peer"], result["peer"]["speedup"]
    steps = [side["step_seconds"]["median"] * 1e3 for side in (result, peer)]
    cold, warm = result["compile_seconds"].values()
    cells = [
        name,
        *(f"{step:,.{2 if step < 10 else 1 if step < 100 else 0}f} ms" for step in steps),
        f"**{speedup['median']:.2f}x** ({speedup['lower_quartile']:.2f} to {speedup['upper_quartile']:.2f})",
        f"{max(result['peak_memory'].values()) / 1e6:,.0f} MB ({result['memory_ratio']:.2f})",
        "" if cold is None else f"{cold:.1f} / {warm:.1f} s",
    ]
    return f"| {' | '.join(cells)} |"


def draw(results):
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7.5, 6), layout="constrained")
    for name, result in results.items():
        median, low, high = result["peer"]["speedup"].values()
        is_training = result["workload"]["training"]
        axes.barh(name, median, xerr=[[median - low], [high - median]], color="#d98e04" if is_training else "#4a7fb5")
        axes.annotate(f"{median:.1f}x", (high + 0.05, name), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Times the speed of tuned PyTorch (orange) or onnxruntime (blue)")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    results = {name: measured(folder, arguments) for name, arguments in RUNS.items()}
    print("\n".join(row(name, result) for name, result in results.items()))
    draw(results)
