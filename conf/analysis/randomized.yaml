# @package randomized
# The risk of the randomized classifier, which answers from one noisy draw.
radii: null # null: σ/4, σ/2, σ and 2σ
judge_samples: 250 # draws at each attacked image
effort:
  draws: 16 # of noise, for each gradient
  steps: 4 # of each short run
  final_steps: 6 # of the best run
  restarts: 0 # runs from a random start
  rivals: null # how many of the closest get a run; null: all
