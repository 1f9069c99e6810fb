"""Code mode: the model sends a program that calls tools, and gets back only what it prints."""
