"""ResNet-50 on MNIST."""

import training
from torchvision import datasets, models, transforms

options = training.arguments().parse_args()
device = training.join()

to_input = transforms.Compose([transforms.Grayscale(3), transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
model = models.resnet50(num_classes=10, zero_init_residual=True)
digits = datasets.MNIST(options.data, transform=to_input)
training.train(model, digits, training.classification_loss, options, device)

if training.is_first():
    held_out = datasets.MNIST(options.data, train=False, transform=to_input)
    training.report(options.steps, accuracy=training.accuracy(model, held_out, device))
