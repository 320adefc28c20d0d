organisation: {zero_tolerance: [regression]}
