"""What each exchange does to accuracy and traffic: the zoo's cnn with the defaults of `ln.fit`.

lionet run -n 2 benchmarks/exchanges.py MNIST [EXCHANGE...]
"""

import sys

import lionet as ln
from lionet import data, distributed, zoo

EPOCHS = 2

source, *exchanges = sys.argv[1:]
train, test = (data.open(source, split) for split in ("train", "test"))
world, first = distributed.world(), None
for exchange in exchanges or ("plain", "half", "topk", "threshold", "powersgd", "partial", "downpour", "hogwild"):
    ln.seed(0)
    before = world.bytes_sent
    last = ln.fit(zoo.create("cnn", 10), train, test, epochs=EPOCHS, exchange=exchange, verbose=False)[-1]
    sent = distributed.all_reduce(world.bytes_sent - before, "mean").item() / last.step
    first = first or sent
    print(f"{exchange:<16}{last.test_accuracy:.2%}{sent / 1e3:>10,.1f} kB a step{first / sent:>9.1f}x less", flush=True)
