"""Training from disk: conversion, the loader against its peers, and epochs on a GPU."""
