def answer(prompt, system):
    return prompt.upper()
