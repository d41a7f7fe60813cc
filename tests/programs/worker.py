"""A worker process: runs `discgan`, fits a pipeline and an EDGAN, and saves the weights."""

import sys

import numpy as np

import tf_discgan as dg
from zoo import cli
from zoo.cli import train as train_command
from zoo.cli.parser import parse_arguments

captured_arguments = []


def train_and_capture(
    gan, images, labels, run, budget, devices, *options, train_run=train_command.train_run
):
    train_run(gan, images, labels, run, budget, devices, *options)
    captured_arguments.extend([gan, images, devices])


train_command.train_run = train_and_capture
cli.dispatch_command(parse_arguments(sys.argv[1:]))
gan, images, devices = captured_arguments
gan.fit(dg.load_images(images[:21], batch_size=8), epochs=2, verbose=0)
with devices.scope():
    mixture = dg.EDGAN([images[:10], images[10:]], "identity", objective="spectral")
    mixture.fit(images)
gan.prepare_to_sample()
np.savez(sys.argv[1], *gan.get_weights(), mixture=mixture.mixture_weights)
