"""Pickles of released estimators name `FeatureMap` by this module."""

from linlens.data.feature_map import FeatureMap

__all__ = ["FeatureMap"]
