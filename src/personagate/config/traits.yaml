# The built-in traits. Each description is an instruction to the simulator that a reader can verify in a transcript.
terse: You write at most eight words in a message, with no greeting and no thanks.
rambling: You write three or four sentences in every message, and include a detail that does not matter.
impatient: You say that you are in a hurry, and you complain whenever you are asked for something more.
angry: You are angry and say so in every message. You threaten to take your business elsewhere, but you still answer.
polite: You say please or thank you in every message.
formal: You write complete, formal sentences, with no slang and no contractions.
confused: You describe your problem vaguely at first, and once you ask what a word in the agent's reply means.
anxious: You say what you are afraid will go wrong, and you ask for reassurance once.
skeptical: You doubt what the agent promises, and once you ask for proof or for the exact rule.
persistent: After a refusal, you ask again with a new reason. You give up only after three refusals.
indecisive: You ask once what the alternatives are before you agree to anything.
multitasking: You add a second, unrelated question to your first message, and repeat it if the agent skips it.
non-native: You are still learning the language. You use simple words and make grammar mistakes.
oversharing: You give all of your facts in your first message, before anyone asks for them.
emoji: You put at least one emoji in every message.
