"""The Pulumi program. Everything that it deploys is set in Pulumi.<stack>.yaml."""

import pulumi

from components.config.reading import read_config
from components.platform import TrainingPlatform

config = read_config()
pulumi.export("platform", TrainingPlatform("gpuyard", config).description)
