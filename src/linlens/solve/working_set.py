def on_working_set(problem, state, goal, request):
    return None
