"""The model zoo: architectures, their registry, and pretrained weights. `lionet.zoo` is its public interface."""
