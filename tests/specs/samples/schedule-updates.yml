name: nightly
display_name: Nightly
description: A job file, with changes
tags: {team: vision}
properties: {owner: me}
trigger:
  type: recurrence
  frequency: week
  interval: 2
  schedule: {hours: 3, minutes: [0, 30], week_days: [monday, Friday]}
  start_time: "2027-02-01T10:00:00"
  end_time: "2028-02-01T10:00:00"
  time_zone: Pacific Standard Time
create_job:
  type: pipeline
  job: pipeline-registered.yml
  inputs: {lr: 0.2}
  settings: {force_rerun: true}
