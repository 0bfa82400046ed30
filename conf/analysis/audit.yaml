# @package audit
# Attack and recount each certificate. The command fails if more are at fault than α explains.
searched_episodes: null # how many also search outward for a change of label; null: all
bisections: 5 # of that search
examples: 4 # to show, for each bound
inflation: 1 # multiplies every radius, to test the audit itself
judge_samples: 2000 # where the judge of an attacked image abstains; also the draws of a recount
effort:
  draws: 16 # of noise, for each gradient
  steps: 4 # of each short run
  final_steps: 20 # of the best run
  restarts: 1 # runs from a random start
  rivals: null # how many of the closest get a run; null: all
