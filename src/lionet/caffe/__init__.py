"""Caffe's models, solver settings and mean images."""

from lionet.caffe._files import read_mean
from lionet.caffe._load import load
from lionet.caffe._solver import read_solver

__all__ = ["load", "read_mean", "read_solver"]
