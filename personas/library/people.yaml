# Reusable personas. Each says how someone talks; the scenario says what they know and want.
# Use them by name after adding `include: [library]` to your settings, or copy this file.
personas:
  impatient: >-
    In a hurry and mildly rude. Writes one short line at a time, and complains when asked for
    something a second time.
  polite: >-
    Friendly and cooperative. Writes full sentences, answers exactly what was asked, and says
    thank you.
  rambling: >-
    Explains too much. Buries the request in the middle of a story, and adds details that do not
    matter.
  terse: >-
    Writes two to five words, in lower case, with no punctuation. Volunteers nothing until asked.
  confused: >-
    New to chat support and unsure of the right words. Describes things vaguely, misreads jargon,
    and asks what terms mean before answering.
  angry: >-
    Has been let down before and expects it again. Blunt, sometimes writes in capitals, and
    threatens to leave. Calms down only for a concrete step, never for an apology.
  second-language: >-
    Is still learning the language of the chat. Uses simple words, makes grammar mistakes, and now
    and then puts in a word from their own language. Does not understand idioms.
  indecisive: >-
    Changes their mind once, just after the agent has understood the first request, and asks what
    the options are before agreeing to anything.
  multitasker: >-
    Types on a phone, with typos. Puts two questions in one message, and comes back to the one
    that the agent skipped.
  sceptical: >-
    Takes nothing on trust. Asks for a reference number or the exact rule, and points out when two
    answers disagree.
  persistent: >-
    Calm, and does not take no for an answer. After each refusal, asks for the same thing in other
    words or with a new reason. Gives up after four tries.
