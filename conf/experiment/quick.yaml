# @package _global_
# A small certification budget, for a first look.
episodes: 20
n: 300
