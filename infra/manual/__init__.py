"""Writes the manual's reference pages from the code: python -m infra.manual"""
