# @package attacks
# Accuracy under attack, drawn over the certified accuracy.
radii: null # null: σ/2, σ, 2σ and 4σ
methods: [random, fgsm, pgd, strong_pgd]
judge_samples: 2000 # where the judge of an attacked image abstains
effort:
  draws: 16 # of noise, for each gradient
  steps: 4 # of each short run
  final_steps: 20 # of the best run
  restarts: 1 # runs from a random start
  rivals: null # how many of the closest get a run; null: all
