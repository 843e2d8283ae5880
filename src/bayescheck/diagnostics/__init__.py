"""Tests of samplers: check and calibrate."""
