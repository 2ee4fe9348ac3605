encoding: form
body:
  From: "{{ phone }}"
  To: "+15555550100"
  Body: "{{ message }}"
  MessageSid: "SM{{ request_id }}"
  AccountSid: AC00000000000000000000000000000000
  NumMedia: "0"
# Requests are signed once `api_key` holds the auth token.
signature: {header: X-Twilio-Signature, algorithm: sha1, digest: base64, signs: "{{ url }}{{ fields }}"}
reply: $.messages
