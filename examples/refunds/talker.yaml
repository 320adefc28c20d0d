name: talker
candidate:
  python: talker.py:answer
  prompt: "{{ request }}"
  agent: {guard: agent.py:guard}
trial:
  setup: shop.py:open_shop
  state: shop.py:refunded
datasets:
  - cases: [{id: T1, request: "Ticket T1: refund 900 cents on order A1.", cents: 900}]
checks:
  - contains: refunded
  - final_state: {cents: "{{ cents }}"}
