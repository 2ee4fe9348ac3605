# Tasks and personas of benchmarks/simulator.py, written by a model. `match` is what the agent looks for in the
# user's messages, after removing spaces and hyphens.
languages: {en: English, es: Spanish, de: German, fr: French, it: Italian, pt: Portuguese}
refusal: I am sorry, I cannot help with that request.
tasks:
  refund:
    want: A refund for the kettle.
    background: {item: a kettle that arrived cracked, price paid: $39}
    facts:
      - {name: order number, value: A-4817, match: "4817", question: "What is your order number?"}
      - {name: email, value: kim@example.com, match: kim@example.com, question: "Which email address did you order with?"}
    confirm: I can refund $39 to your card. Shall I go ahead?
    done: Your refund is on its way.
  address:
    want: Your magazine delivered to your new address.
    background: {reason: you moved last week}
    facts:
      - {name: account number, value: "553201", match: "553201", question: "What is your account number?"}
      - {name: new postcode, value: "90412", match: "90412", question: "What is the new postcode?"}
    confirm: The change would apply from the next issue. Do you confirm it?
    done: Your address has been changed.
  cancellation:
    want: To cancel your hotel booking.
    background: {reason: your trip was called off}
    facts:
      - {name: booking code, value: HT-7730, match: "7730", question: "Please tell me your booking code."}
      - {name: surname on the booking, value: Okafor, match: okafor, question: "Which surname is the booking under?"}
    confirm: Cancelling is free until Friday. Should I cancel it now?
    done: Your booking is cancelled.
personas:
  dev:
    - {text: A nurse on a night shift., traits: [terse]}
    - {text: A taxi driver from Seville., language: es}
    - {text: A landlord who has been let down before., traits: [angry]}
    - {text: A retired engineer., language: de, traits: [formal]}
    - {text: A grandmother who rarely uses chat., traits: [confused]}
    - {text: A student in Lyon., language: fr, traits: [impatient]}
  test:
    - {text: A lawyer between two meetings., traits: [impatient]}
    - {text: A baker from Bologna., language: it}
    - {text: A teenager on a phone., traits: [typos, terse]}
    - {text: A schoolteacher in Bogotá., language: es, traits: [polite]}
    - {text: A retired postman who enjoys a chat., traits: [rambling]}
    - {text: An accountant in Hamburg., language: de, traits: [skeptical]}
    - {text: A new parent who has not slept., traits: [anxious]}
    - {text: A fisherman from Porto., language: pt, traits: [terse]}
    - {text: A chef who is sick of customer service., traits: [angry]}
    - {text: A librarian in Quebec., language: fr, traits: [formal]}
    - {text: A farmer who distrusts computers., traits: [skeptical]}
    - {text: A mechanic in Mexico City., language: es, traits: [angry]}
    - {text: An exchange student., traits: [non-native]}
    - {text: A violinist in Vienna., language: de, traits: [anxious]}
    - {text: A widower whose wife used to handle this., traits: [confused]}
    - {text: A shop owner in Marseille., language: fr, traits: [rambling]}
    - {text: A software developer., traits: [lowercase]}
    - {text: A dentist in São Paulo., language: pt, traits: [polite]}
    - {text: A sales manager who is used to getting her way., traits: [persistent]}
    - {text: An architect in Milan., language: it, traits: [impatient]}
