side: downstream
