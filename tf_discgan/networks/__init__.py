"""Builders of generators and discriminators, as plain Keras models."""

from tf_discgan.backbones.backbone import Backbone
from tf_discgan.networks.backbone_heads import backbone_discriminator
from tf_discgan.networks.controls import CONTROLS, Control, get_control
from tf_discgan.networks.convolutional import (
    cnn_discriminator,
    cnn_generator,
    dcgan_discriminator,
    dcgan_generator,
)
from tf_discgan.networks.mlp import mlp_discriminator, mlp_generator
from tf_discgan.networks.patch import patch_discriminator, patch_generator
from tf_discgan.networks.residual import residual_generator
from tf_discgan.networks.resnet import resnet_discriminator, resnet_generator
