routes: {"": "{{ base }}/webhooks/rest/webhook"}
body: {sender: "{{ session }}", message: "{{ message }}"}
reply: []
cards: []
buttons: []
events:
  # A response is a list of messages. With ?stream=true, each message is an event of its own.
  - each: [$, "$[0:]"]
    when: "@.recipient_id || @.text || @.custom"
    message: $.text
    card: $['custom', 'attachment', 'elements']
    attachment: $.image
    buttons: $['buttons', 'quick_replies']
