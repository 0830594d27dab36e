"""The implementation of `lionet.caffe`. SINGA's converter and the commands use its file readers too."""
