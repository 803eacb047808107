source: .
flavors: {linux-cuda: {}}
