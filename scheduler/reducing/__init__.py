"""`reduce`: from a stored fault or slowdown to a short script that needs only torch.

A case process writes the model down as a *listing* of calls. A *draft* says which of them a script
keeps. The search tries ever smaller drafts, each in a fresh process, and keeps those that show the
same fault.
"""
