"""What is wrong with a case, whether attempts show it, and which further attempts it takes to know.

`protocol` states the two questions that the owner of each kind of trouble answers. The owners are in
`failures`, `results` and `costs`, and `owners` lists them. `sampler` makes the attempts that they ask for.
"""
