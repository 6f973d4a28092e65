"""Does a probe that is trained on one set hold on the others?"""
