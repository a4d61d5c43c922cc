"""Runs the commands that README.md and docs/ show. pages.yaml says what they need, and which cannot run."""
