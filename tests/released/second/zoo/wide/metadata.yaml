params: {width: 8}
