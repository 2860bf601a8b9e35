- id: cireplay
  name: cireplay
  description: Refuse a push while what failed in this branch's last CI run still fails.
  entry: cireplay run --allow-empty
  language: python
  stages: [pre-push]
  minimum_pre_commit_version: "3.2.0"
  always_run: true
  pass_filenames: false
