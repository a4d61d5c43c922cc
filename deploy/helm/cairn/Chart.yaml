apiVersion: v2
name: cairn
description: Replicas of cairn on one host or many, behind its gateway
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
