"""Caffe's models, solver settings and mean images."""

from lionet._caffe.files import read_mean
from lionet._caffe.loading import load
from lionet._caffe.solver import read_solver

__all__ = ["load", "read_mean", "read_solver"]
