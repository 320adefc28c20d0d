policy:
  - {tool: refund, when: "args.cents > 5000", then: ask}
  - {tool: [refund, send_mail], then: allow}
notifications:
  shop: {url_env: SHOP_WEBHOOK_URL, secret_env: SHOP_WEBHOOK_SECRET, events: [rejected, finished], courier: false}
