modules:
  ready:
    prober: http
    http: {preferred_ip_protocol: ip4}
